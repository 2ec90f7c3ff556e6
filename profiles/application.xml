<?xml version="1.0" encoding="UTF-8"?>
<Profile xmlns="http://www.platform.com/Symphony/Profile/Application"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" version="{{version}}">
  <Consumer applicationName="{{application}}" consumerId="{{consumer}}" resourceGroupName="ComputeHosts" resReq=""
            preStartApplication="false" numOfSlotsForPreloadedServices="1"
            taskHighWaterMark="1.0" taskLowWaterMark="1.0" enableStandbyService="true"/>

  <SOAM version="{{version}}">
    <SSM resReq="" workDir="${EGO_SHARED_TOP}/soam/work" startUpTimeout="60" shutDownTimeout="300">
      <boundaryManagerConfig>
        <boundaries>
          <boundary elementName="AvailableMemory">
            <event name="BEV_PROACTIVE" value="50"/>
            <event name="BEV_SEVERE" value="40"/>
            <event name="BEV_CRITICAL" value="0"/>
            <event name="BEV_HALT" value="0"/>
          </boundary>
          <boundary elementName="AvailableVirtualAddressSpace">
            <event name="BEV_PROACTIVE" value="50"/>
            <event name="BEV_SEVERE" value="40"/>
            <event name="BEV_CRITICAL" value="25"/>
            <event name="BEV_HALT" value="15"/>
          </boundary>
        </boundaries>
      </boundaryManagerConfig>
    </SSM>
    <SIM startUpTimeout="120" blockHostOnTimeout="false" blockHostOnVersionMismatch="true"/>
    <DataHistory fileSwitchSize="100" lastingPeriod="96"/>
    <PagingTasksInput blockSize="4096" diskSpace="4294967296"/>
    <PagingTasksOutput blockSize="4096" diskSpace="4294967296"/>
    <PagingCommonData blockSize="102400" diskSpace="8589934592"/>
    <PagingCommonDataUpdates blockSize="102400" diskSpace="8589934592"/>
  </SOAM>

  <SessionTypes>
    <Type name="RecoverableAllHistoricalData" recoverable="true" persistTaskHistory="all"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="10" taskCleanupPeriod="5"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="RecoverableNoHistoricalData" recoverable="true" persistTaskHistory="none"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="10" taskCleanupPeriod="5"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="UnrecoverableAllHistoricalData" recoverable="false" persistTaskHistory="all"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="10" taskCleanupPeriod="5"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="UnrecoverableNoHistoricalData" recoverable="false" persistTaskHistory="none"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="10" taskCleanupPeriod="5"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="CollectLater" recoverable="true" persistTaskHistory="all"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="10" taskCleanupPeriod="5"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="false"/>
  </SessionTypes>

  <Service name="{{serviceName}}" description="Made by soam-bridge" packageName="{{packageName}}">
    <osTypes>
      <osType name="all" workDir="${SOAM_HOME}/work">
        <env name="LD_LIBRARY_PATH">${SOAM_HOME}/{{version}}/{{platform}}/lib64</env>
      </osType>
    </osTypes>
    <Control>
      <Method name="Register">
        <Timeout duration="60" actionOnSI="{{onStartFailure}}"/>
        <Exit actionOnSI="{{onStartFailure}}"/>
      </Method>
      <Method name="CreateService">
        <Timeout duration="0" actionOnSI="{{onStartFailure}}"/>
        <Exit actionOnSI="{{onStartFailure}}"/>
        <Return controlCode="0" actionOnSI="keepAlive"/>
        <Exception type="failure" controlCode="0" actionOnSI="{{onStartFailure}}"/>
        <Exception type="fatal" controlCode="0" actionOnSI="{{onStartFailure}}"/>
      </Method>
      <Method name="SessionEnter">
        <Timeout duration="0" actionOnSI="{{onStartFailure}}" actionOnWorkload="retry"/>
        <Exit actionOnSI="{{onStartFailure}}" actionOnWorkload="retry"/>
        <Return controlCode="0" actionOnSI="keepAlive" actionOnWorkload="succeed"/>
        <Exception type="failure" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="retry"/>
        <Exception type="fatal" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="fail"/>
      </Method>
      <Method name="SessionUpdate">
        <Timeout duration="0" actionOnSI="{{onStartFailure}}" actionOnWorkload="retry"/>
        <Exit actionOnSI="{{onStartFailure}}" actionOnWorkload="retry"/>
        <Return controlCode="0" actionOnSI="keepAlive" actionOnWorkload="succeed"/>
        <Exception type="failure" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="retry"/>
        <Exception type="fatal" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="fail"/>
      </Method>
      <Method name="Invoke">
        <Timeout duration="0" actionOnSI="restartService" actionOnWorkload="retry"/>
        <Exit actionOnSI="restartService" actionOnWorkload="retry"/>
        <Return controlCode="0" actionOnSI="keepAlive" actionOnWorkload="succeed"/>
        <Exception type="failure" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="retry"/>
        <Exception type="fatal" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="fail"/>
      </Method>
      <Method name="SessionLeave">
        <Timeout duration="0" actionOnSI="restartService"/>
        <Exit actionOnSI="restartService"/>
        <Return controlCode="0" actionOnSI="keepAlive"/>
        <Exception type="failure" controlCode="0" actionOnSI="keepAlive"/>
        <Exception type="fatal" controlCode="0" actionOnSI="keepAlive"/>
      </Method>
      <Method name="DestroyService">
        <Timeout duration="15"/>
      </Method>
    </Control>
  </Service>
</Profile>
