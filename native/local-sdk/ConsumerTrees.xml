<?xml version="1.0" encoding="UTF-8"?>
<!-- The local grid's resource plan. It is made up, around the two elements that public scripts edit. -->
<ConsumerTrees>
  <DistributionTree>
    <ResourceGroupName>ComputeHosts</ResourceGroupName>
    <PolicyParameter ParameterName="DistributeBy"/>
  </DistributionTree>
</ConsumerTrees>
