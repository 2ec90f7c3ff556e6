<?xml version="1.0" encoding="UTF-8"?>
<!-- An application with one Node service: the soam-bridge runner, or a ServiceContainer of your own. -->
<Profile xmlns="http://www.platform.com/Symphony/Profile/Application" version="{{version}}">
  <Consumer applicationName="{{application}}" consumerId="{{consumer}}" resourceGroupName="{{resourceGroup}}"
            preStartApplication="false" numOfSlotsForPreloadedServices="1"
            taskHighWaterMark="1.0" taskLowWaterMark="1.0"/>

  <SOAM version="{{version}}">
    <SSM resReq="" workDir="${SOAM_HOME}/work" startUpTimeout="60" shutDownTimeout="300"/>
    <SIM startUpTimeout="120" blockHostOnTimeout="true" blockHostOnVersionMismatch="true"/>
    <DataHistory fileSwitchSize="100" lastingPeriod="96"/>
    <PagingTasksInput blockSize="4096" diskSpace="4294967296"/>
    <PagingTasksOutput blockSize="4096" diskSpace="4294967296"/>
    <PagingCommonData blockSize="102400" diskSpace="8589934592"/>
    <PagingCommonDataUpdates blockSize="102400" diskSpace="8589934592"/>
  </SOAM>

  <SessionTypes>
    <Type name="RecoverableAllHistoricalData" recoverable="true" persistTaskHistory="all"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="100" taskCleanupPeriod="100"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="RecoverableNoHistoricalData" recoverable="true" persistTaskHistory="none"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="100" taskCleanupPeriod="100"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="UnrecoverableAllHistoricalData" recoverable="false" persistTaskHistory="all"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="100" taskCleanupPeriod="100"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
    <Type name="UnrecoverableNoHistoricalData" recoverable="false" persistTaskHistory="none"
          priority="1" taskRetryLimit="1" sessionRetryLimit="3" suspendGracePeriod="100" taskCleanupPeriod="100"
          abortSessionIfTaskFail="false" abortSessionIfClientDisconnect="true"/>
  </SessionTypes>

  <Service name="{{serviceName}}" description="Deployed by soam-bridge" packageName="{{packageName}}">
    <osTypes>
      <!-- Through sh, so that the launcher starts even where unpacking drops its run bit. -->
      <osType name="all" startCmd="/bin/sh ${SOAM_DEPLOY_DIR}/start-service" workDir="${SOAM_HOME}/work">
        <env name="LD_LIBRARY_PATH">${SOAM_HOME}/{{version}}/{{platform}}/lib64</env>
        <env name="SOAM_BRIDGE_NODE">{{node}}</env>
        <env name="SOAM_BRIDGE_PYTHON">{{python}}</env>
        <env name="SOAM_BRIDGE_ALLOW">{{allow}}</env>
      </osType>
    </osTypes>
    <!-- No rule blocks a host: a bad deployment must not take hosts away until an administrator steps in. -->
    <Control>
      <Method name="Register">
        <Timeout duration="60" actionOnSI="restartService"/>
        <Exit actionOnSI="restartService"/>
      </Method>
      <Method name="CreateService">
        <Timeout duration="0" actionOnSI="restartService"/>
        <Exit actionOnSI="restartService"/>
        <Return controlCode="0" actionOnSI="keepAlive"/>
        <Exception type="failure" controlCode="0" actionOnSI="restartService"/>
        <Exception type="fatal" controlCode="0" actionOnSI="restartService"/>
      </Method>
      <Method name="SessionEnter">
        <Timeout duration="0" actionOnSI="restartService" actionOnWorkload="retry"/>
        <Exit actionOnSI="restartService" actionOnWorkload="retry"/>
        <Return controlCode="0" actionOnSI="keepAlive" actionOnWorkload="succeed"/>
        <Exception type="failure" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="retry"/>
        <Exception type="fatal" controlCode="0" actionOnSI="keepAlive" actionOnWorkload="fail"/>
      </Method>
      <Method name="SessionUpdate">
        <Timeout duration="0" actionOnSI="restartService" actionOnWorkload="retry"/>
        <Exit actionOnSI="restartService" actionOnWorkload="retry"/>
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
