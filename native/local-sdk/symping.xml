<?xml version="1.0" encoding="UTF-8"?>
<!-- The application behind the local grid's symping. -->
<Profile xmlns="http://www.platform.com/Symphony/Profile/Application" version="7.3.2">
  <Consumer applicationName="symping7.3.2" consumerId="/SymTesting/Symping" resourceGroupName="ComputeHosts"/>
  <Service name="sympingservice">
    <osTypes>
      <osType name="all" startCmd="${SOAM_HOME}/${VERSION_NUM}/${EGO_MACHINE_TYPE}/bin/sympingservice">
        <env name="LD_LIBRARY_PATH">${SOAM_HOME}/${VERSION_NUM}/${EGO_MACHINE_TYPE}/lib64</env>
      </osType>
    </osTypes>
  </Service>
</Profile>
