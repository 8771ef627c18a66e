apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderollouts.mortise.sh
spec:
  group: mortise.sh
  scope: Cluster
  names:
    kind: NodeRollout
    listKind: NodeRolloutList
    plural: noderollouts
    singular: noderollout
    categories:
      - mortise
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Phase
          jsonPath: .status.phase
          type: string
        - name: Replaced
          jsonPath: .status.replaced
          type: integer
        - name: Total
          jsonPath: .status.total
          type: integer
        - name: Age
          jsonPath: .metadata.creationTimestamp
          type: date
        - name: Message
          jsonPath: .status.message
          type: string
          priority: 1
      schema:
        openAPIV3Schema:
          description: Replaces a set of nodes, new before old, and stops at the first harm.
          type: object
          required:
            - spec
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                target:
                  type: object
                  properties:
                    autoScalingGroup:
                      type: string
                      minLength: 1
                      maxLength: 255
                    nodeGroup:
                      description: An EKS managed node group.
                      type: string
                      minLength: 1
                      maxLength: 63
                    into:
                      description: The EKS managed node group that takes its place.
                      type: string
                      minLength: 1
                      maxLength: 63
                    nodePool:
                      type: string
                      minLength: 1
                      maxLength: 63
                    nodeSelector:
                      description: As for kubectl -l.
                      type: string
                      minLength: 1
                      maxLength: 2000
                  x-kubernetes-validations:
                    - rule: "(has(self.autoScalingGroup) ? 1 : 0) + (has(self.nodeGroup) ? 1 : 0) + (has(self.nodePool) ? 1 : 0) + (has(self.nodeSelector) ? 1 : 0) == 1"
                      message: needs exactly one of autoScalingGroup, nodeGroup, nodePool, nodeSelector
                    - rule: "!has(self.into) || has(self.nodeGroup)"
                      message: into needs nodeGroup
                    - rule: "!has(self.into) || !has(self.nodeGroup) || self.into != self.nodeGroup"
                      message: into must differ from nodeGroup
                all:
                  default: false
                  description: Takes all nodes of the group or pool, and not only the outdated ones.
                  type: boolean
                olderThan:
                  description: Also takes the nodes that are this old when it is created.
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                drainOnly:
                  default: false
                  description: Moves the pods, and leaves the nodes cordoned.
                  type: boolean
                maxSurge:
                  default: 1
                  description: How many replacements may be under way.
                  anyOf:
                    - type: integer
                    - type: string
                  x-kubernetes-int-or-string: true
                  pattern: ^([1-9][0-9]?|100)%$
                  minimum: 1
                parallel:
                  default: 1
                  description: How many nodes may drain at a time.
                  anyOf:
                    - type: integer
                    - type: string
                  x-kubernetes-int-or-string: true
                  pattern: ^([1-9][0-9]?|100)%$
                  minimum: 1
                soak:
                  default: 10m
                  description: How long each service must stay available on a new version.
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                pauseAfterCanary:
                  default: false
                  type: boolean
                joinTimeout:
                  default: 15m
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                healthTimeout:
                  default: 10m
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                window:
                  description: When a node may start, such as "Mon-Fri 22:00-05:00 Europe/Berlin".
                  type: string
                  maxLength: 200
                paused:
                  default: false
                  type: boolean
                resumedAt:
                  description: A time later than a halt lifts it. Any change lifts the pause after the canary.
                  type: string
                  maxLength: 100
                aborted:
                  default: false
                  description: Stops it for good, and tidies up.
                  type: boolean
              required:
                - target
              x-kubernetes-validations:
                - rule: self.target == oldSelf.target && self.all == oldSelf.all && self.drainOnly == oldSelf.drainOnly
                  message: target, all and drainOnly cannot be changed
                - rule: self.aborted || !oldSelf.aborted
                  message: an abort cannot be taken back
            status:
              type: object
              properties:
                phase:
                  type: string
                  enum:
                    - Progressing
                    - Soaking
                    - Waiting
                    - Paused
                    - Halted
                    - Complete
                    - Aborted
                message:
                  type: string
                observedGeneration:
                  type: integer
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        maxLength: 316
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                      reason:
                        type: string
                        maxLength: 1024
                      message:
                        type: string
                        maxLength: 32768
                      lastTransitionTime:
                        type: string
                        format: date-time
                      observedGeneration:
                        type: integer
                        minimum: 0
                    required:
                      - type
                      - status
                      - lastTransitionTime
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                total:
                  default: 0
                  type: integer
                replaced:
                  default: 0
                  type: integer
                remaining:
                  default: 0
                  type: integer
                underWay:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      uid:
                        type: string
                      instanceId:
                        type: string
                      zone:
                        type: string
                      kubeletVersion:
                        type: string
                      newNode:
                        type: object
                        properties:
                          name:
                            type: string
                          instanceId:
                            type: string
                          kubeletVersion:
                            type: string
                        required:
                          - name
                          - instanceId
                      isCanary:
                        type: boolean
                      cause:
                        type: object
                        properties:
                          reason:
                            type: string
                            enum:
                              - Drifted
                              - Expired
                              - RolledBack
                              - Unhealthy
                          message:
                            type: string
                        required:
                          - reason
                          - message
                      group:
                        type: string
                      pool:
                        type: string
                      isInPlace:
                        type: boolean
                      step:
                        type: string
                        enum:
                          - Launching
                          - Joining
                          - Ready
                          - Draining
                          - Verifying
                          - Soaking
                          - Terminating
                          - RollingBack
                      surge:
                        type: string
                        enum:
                          - Standby
                          - Raised
                      claimName:
                        type: string
                      needs:
                        type: string
                      newInstanceId:
                        type: string
                      misplaced:
                        type: array
                        items:
                          type: string
                      askedAtMs:
                        type: number
                      joinClock:
                        type: object
                        properties:
                          sinceMs:
                            type: number
                          restarts:
                            type: integer
                        required:
                          - sinceMs
                          - restarts
                      joinedAtMs:
                        type: number
                      probedInstanceId:
                        type: string
                      unfitSinceMs:
                        type: number
                      losses:
                        type: integer
                      drainBeganAtMs:
                        type: number
                      drainTimeoutMs:
                        type: number
                      isMoving:
                        type: boolean
                      lackingSinceMs:
                        type: number
                      drainedAtMs:
                        type: number
                      hasPodsLeft:
                        type: boolean
                      healthyAtMs:
                        type: number
                      soakEndsAtMs:
                        type: number
                      provenAtMs:
                        type: number
                      newDrainBeganAtMs:
                        type: number
                      newDrainedAtMs:
                        type: number
                      hooks:
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              type: string
                              pattern: ^[\w.-]{1,63}$
                            at:
                              type: string
                              enum:
                                - pre-drain
                                - pre-terminate
                                - between-nodes
                            kind:
                              type: string
                              enum:
                                - http
                                - promql
                                - workflow
                                - annotation
                            startedAtMs:
                              type: number
                              minimum: 0
                              maximum: 8000000000000000
                            endedAtMs:
                              type: number
                              minimum: 0
                              maximum: 8000000000000000
                            podUid:
                              type: string
                            outcome:
                              type: string
                              enum:
                                - done
                                - timed-out
                                - skipped
                                - overruled
                                - abandoned
                            answer:
                              type: string
                            isRefused:
                              type: boolean
                          required:
                            - name
                            - at
                            - kind
                            - startedAtMs
                      workloads:
                        default: []
                        type: array
                        items:
                          type: object
                          properties:
                            key:
                              type: string
                            ready:
                              type: integer
                            wasFailing:
                              type: boolean
                          required:
                            - key
                            - ready
                            - wasFailing
                      blockers:
                        default: []
                        type: array
                        items:
                          type: object
                          properties:
                            kind:
                              type: string
                            subject:
                              type: string
                            message:
                              type: string
                            sinceMs:
                              type: number
                            clearsByItself:
                              type: boolean
                          required:
                            - kind
                            - subject
                            - message
                            - sinceMs
                            - clearsByItself
                    required:
                      - name
                      - uid
                      - instanceId
                      - zone
                      - isCanary
                      - step
                    x-kubernetes-preserve-unknown-fields: true
                blockers:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      kind:
                        type: string
                      subject:
                        type: string
                      message:
                        type: string
                      sinceMs:
                        type: number
                      clearsByItself:
                        type: boolean
                    required:
                      - kind
                      - subject
                      - message
                      - sinceMs
                      - clearsByItself
                preflight:
                  type: object
                  properties:
                    blocks:
                      type: integer
                    risky:
                      type: integer
                    unknown:
                      type: integer
                  required:
                    - blocks
                    - risky
                    - unknown
                pace:
                  type: object
                  properties:
                    bootMs:
                      type: number
                    moveMs:
                      type: number
                    measured:
                      type: integer
                  required:
                    - bootMs
                    - moveMs
                    - measured
                groups:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      nodeGroup:
                        type: string
                      into:
                        type: string
                      from:
                        type: string
                      version:
                        type: string
                      image:
                        type: string
                      previous:
                        type: object
                        properties:
                          templateId:
                            type: string
                          version:
                            type: string
                          configuration:
                            type: string
                      bystanders:
                        default: []
                        type: array
                        items:
                          type: string
                      upToDate:
                        type: array
                        items:
                          type: string
                      suspendedRebalancing:
                        default: false
                        type: boolean
                      rebalanced:
                        type: integer
                      protectedMembers:
                        type: array
                        items:
                          type: string
                      maxSize:
                        type: object
                        properties:
                          found:
                            type: integer
                          raisedTo:
                            type: integer
                        required:
                          - found
                          - raisedTo
                      foundMinSize:
                        type: integer
                      limitsAskedAtMs:
                        type: number
                      revertedRaises:
                        type: integer
                      change:
                        type: object
                        properties:
                          action:
                            type: string
                            enum:
                              - EnterStandby
                              - ExitStandby
                              - Raise
                              - Lower
                              - Shrink
                          nodeUid:
                            type: string
                          instanceId:
                            type: string
                          desired:
                            type: integer
                          atMs:
                            type: number
                        required:
                          - action
                          - nodeUid
                          - instanceId
                          - desired
                          - atMs
                      lastChange:
                        type: object
                        properties:
                          action:
                            type: string
                            enum:
                              - EnterStandby
                              - ExitStandby
                              - Raise
                              - Lower
                              - Shrink
                          nodeUid:
                            type: string
                          instanceId:
                            type: string
                          desired:
                            type: integer
                          atMs:
                            type: number
                        required:
                          - action
                          - nodeUid
                          - instanceId
                          - desired
                          - atMs
                    required:
                      - name
                      - version
                    x-kubernetes-preserve-unknown-fields: true
                earlierGroups:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      version:
                        type: string
                      previous:
                        type: object
                        properties:
                          templateId:
                            type: string
                          version:
                            type: string
                          configuration:
                            type: string
                    required:
                      - name
                      - version
                pools:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      version:
                        type: string
                      image:
                        type: string
                    required:
                      - name
                      - version
                karpenterPools:
                  type: array
                  items:
                    type: string
                plannedAtMs:
                  type: number
                services:
                  type: array
                  items:
                    type: object
                    properties:
                      key:
                        type: string
                      ready:
                        type: integer
                      failing:
                        type: integer
                      wasUnstable:
                        type: boolean
                      revisions:
                        type: array
                        items:
                          type: string
                      provenOn:
                        type: array
                        items:
                          type: string
                    required:
                      - key
                trials:
                  type: array
                  items:
                    type: object
                    properties:
                      key:
                        type: string
                      version:
                        type: string
                      endsAtMs:
                        type: number
                    required:
                      - key
                      - version
                breaks:
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                      timesMs:
                        type: array
                        items:
                          type: number
                    required:
                      - id
                      - timesMs
                passedOver:
                  type: array
                  items:
                    type: string
                networkNotChecked:
                  type: string
                soaks:
                  type: object
                  properties:
                    left:
                      type: integer
                    rounds:
                      type: integer
                  required:
                    - left
                    - rounds
                protectedUntilMs:
                  type: number
                losses:
                  type: integer
                hasDrained:
                  type: boolean
                canaryPassed:
                  type: object
                  properties:
                    atMs:
                      type: number
                    resumedAt:
                      type: string
                  required:
                    - atMs
                    - resumedAt
                halt:
                  type: object
                  properties:
                    reason:
                      type: string
                    message:
                      type: string
                    node:
                      type: string
                    atMs:
                      type: number
                    resumedAt:
                      type: string
                  required:
                    - reason
                    - message
                    - node
                    - atMs
                    - resumedAt
                earlierHalts:
                  type: array
                  items:
                    type: object
                    properties:
                      reason:
                        type: string
                      message:
                        type: string
                      node:
                        type: string
                      atMs:
                        type: number
                      resumedAt:
                        type: string
                    required:
                      - reason
                      - message
                      - node
                      - atMs
                      - resumedAt
                healing:
                  type: object
                  properties:
                    workloads:
                      type: array
                      items:
                        type: string
                    moved:
                      type: array
                      items:
                        type: string
                    sinceMs:
                      type: number
                    movedAtMs:
                      type: number
                    endedAtMs:
                      type: number
                    blockers:
                      default: []
                      type: array
                      items:
                        type: object
                        properties:
                          kind:
                            type: string
                          subject:
                            type: string
                          message:
                            type: string
                          sinceMs:
                            type: number
                          clearsByItself:
                            type: boolean
                        required:
                          - kind
                          - subject
                          - message
                          - sinceMs
                          - clearsByItself
                  required:
                    - workloads
                nodeLog:
                  type: array
                  items:
                    type: string
                builds:
                  type: array
                  items:
                    type: object
                    properties:
                      imageId:
                        type: string
                      kubeletVersion:
                        type: string
                workloadLog:
                  type: array
                  items:
                    type: object
                    properties:
                      key:
                        type: string
                      evictions:
                        type: integer
                      lastEvictedAtMs:
                        type: number
                      fewestReady:
                        type: integer
                      unavailableMs:
                        type: number
                      downSinceMs:
                        type: number
                    required:
                      - key
                      - evictions
                      - fewestReady
                      - unavailableMs
                changedAtMs:
                  type: number
                watchedAtMs:
                  type: number
                endedAtMs:
                  type: number
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderolloutpolicies.mortise.sh
spec:
  group: mortise.sh
  scope: Cluster
  names:
    kind: NodeRolloutPolicy
    listKind: NodeRolloutPolicyList
    plural: noderolloutpolicies
    singular: noderolloutpolicy
    categories:
      - mortise
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Phase
          jsonPath: .status.phase
          type: string
        - name: Fresh
          jsonPath: .status.conditions[?(@.type=="Fresh")].status
          type: string
        - name: Age
          jsonPath: .metadata.creationTimestamp
          type: date
        - name: Message
          jsonPath: .status.message
          type: string
          priority: 1
      schema:
        openAPIV3Schema:
          description: Creates NodeRollouts, stage by stage, for the nodes that are outdated or old.
          type: object
          required:
            - spec
          properties:
            apiVersion:
              type: string
            kind:
              type: string
            metadata:
              type: object
            spec:
              type: object
              properties:
                maxNodeAge:
                  description: Also replaces nodes before they are this old.
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                minImageAge:
                  description: Leaves a new version alone until its image is this old.
                  type: string
                  pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                suspend:
                  default: false
                  description: Starts no more rollouts.
                  type: boolean
                historyLimit:
                  default: 3
                  description: How many ended rollouts each stage keeps.
                  type: integer
                  minimum: 1
                  maximum: 100
                template:
                  description: Any field of a NodeRollout but its target.
                  type: object
                  properties:
                    all:
                      type: boolean
                    olderThan:
                      description: Also takes the nodes that are this old when it is created.
                      type: string
                      pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                    drainOnly:
                      type: boolean
                    maxSurge:
                      anyOf:
                        - type: integer
                        - type: string
                      x-kubernetes-int-or-string: true
                      pattern: ^([1-9][0-9]?|100)%$
                      minimum: 1
                    parallel:
                      anyOf:
                        - type: integer
                        - type: string
                      x-kubernetes-int-or-string: true
                      pattern: ^([1-9][0-9]?|100)%$
                      minimum: 1
                    soak:
                      type: string
                      pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                    pauseAfterCanary:
                      type: boolean
                    joinTimeout:
                      type: string
                      pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                    healthTimeout:
                      type: string
                      pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                    window:
                      description: When a node may start, such as "Mon-Fri 22:00-05:00 Europe/Berlin".
                      type: string
                      maxLength: 200
                    paused:
                      type: boolean
                    resumedAt:
                      description: A time later than a halt lifts it. Any change lifts the pause after the canary.
                      type: string
                      maxLength: 100
                    aborted:
                      type: boolean
                stages:
                  minItems: 1
                  maxItems: 50
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      target:
                        type: object
                        properties:
                          autoScalingGroup:
                            type: string
                            minLength: 1
                            maxLength: 255
                          nodeGroups:
                            description: Two EKS managed node groups. The nodes move to whichever is newer.
                            minItems: 2
                            maxItems: 2
                            type: array
                            items:
                              type: string
                              minLength: 1
                              maxLength: 63
                          nodeGroup:
                            description: One EKS managed node group, whose nodes are replaced for their age.
                            type: string
                            minLength: 1
                            maxLength: 63
                          nodePool:
                            type: string
                            minLength: 1
                            maxLength: 63
                        x-kubernetes-validations:
                          - rule: "(has(self.autoScalingGroup) ? 1 : 0) + (has(self.nodeGroups) ? 1 : 0) + (has(self.nodeGroup) ? 1 : 0) + (has(self.nodePool) ? 1 : 0) == 1"
                            message: needs exactly one of autoScalingGroup, nodeGroups, nodeGroup, nodePool
                          - rule: "!has(self.nodeGroups) || self.nodeGroups.size() != 2 || self.nodeGroups[0] != self.nodeGroups[1]"
                            message: nodeGroups must differ
                      approval:
                        default: false
                        description: Its rollouts are created paused.
                        type: boolean
                      followLatest:
                        default: false
                        description: Has EKS keep the empty node group on its newest release.
                        type: boolean
                      template:
                        description: Takes precedence over the policy's own.
                        type: object
                        properties:
                          all:
                            type: boolean
                          olderThan:
                            description: Also takes the nodes that are this old when it is created.
                            type: string
                            pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                          drainOnly:
                            type: boolean
                          maxSurge:
                            anyOf:
                              - type: integer
                              - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^([1-9][0-9]?|100)%$
                            minimum: 1
                          parallel:
                            anyOf:
                              - type: integer
                              - type: string
                            x-kubernetes-int-or-string: true
                            pattern: ^([1-9][0-9]?|100)%$
                            minimum: 1
                          soak:
                            type: string
                            pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                          pauseAfterCanary:
                            type: boolean
                          joinTimeout:
                            type: string
                            pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                          healthTimeout:
                            type: string
                            pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$
                          window:
                            description: When a node may start, such as "Mon-Fri 22:00-05:00 Europe/Berlin".
                            type: string
                            maxLength: 200
                          paused:
                            type: boolean
                          resumedAt:
                            description: A time later than a halt lifts it. Any change lifts the pause after the canary.
                            type: string
                            maxLength: 100
                          aborted:
                            type: boolean
                    required:
                      - name
                      - target
                    x-kubernetes-validations:
                      - rule: "!self.followLatest || has(self.target.nodeGroups)"
                        message: followLatest needs a target of nodeGroups
                  x-kubernetes-validations:
                    - rule: self.all(one, self.exists_one(other, other.name == one.name))
                      message: each stage needs a name of its own
              required:
                - stages
            status:
              type: object
              properties:
                phase:
                  type: string
                  enum:
                    - Fresh
                    - Waiting
                    - Rolling
                    - AwaitingApproval
                    - Halted
                    - Suspended
                message:
                  type: string
                observedGeneration:
                  type: integer
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        maxLength: 316
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                      reason:
                        type: string
                        maxLength: 1024
                      message:
                        type: string
                        maxLength: 32768
                      lastTransitionTime:
                        type: string
                        format: date-time
                      observedGeneration:
                        type: integer
                        minimum: 0
                    required:
                      - type
                      - status
                      - lastTransitionTime
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                stages:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      phase:
                        type: string
                        enum:
                          - Fresh
                          - Waiting
                          - Rolling
                          - AwaitingApproval
                          - Halted
                          - Suspended
                      version:
                        type: string
                      image:
                        type: string
                      versionSeenAtMs:
                        type: number
                      nodes:
                        default: 0
                        type: integer
                      outdated:
                        default: 0
                        type: integer
                      oldestNodeAtMs:
                        type: number
                      rollout:
                        type: string
                      pace:
                        type: object
                        properties:
                          bootMs:
                            type: number
                          moveMs:
                            type: number
                          measured:
                            type: integer
                        required:
                          - bootMs
                          - moveMs
                          - measured
                      updateAskedAtMs:
                        type: number
                      blockers:
                        default: []
                        type: array
                        items:
                          type: object
                          properties:
                            kind:
                              type: string
                            subject:
                              type: string
                            message:
                              type: string
                            sinceMs:
                              type: number
                            clearsByItself:
                              type: boolean
                          required:
                            - kind
                            - subject
                            - message
                            - sinceMs
                            - clearsByItself
                    required:
                      - name
                      - phase
                    x-kubernetes-preserve-unknown-fields: true
                rejected:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      stage:
                        type: string
                      version:
                        type: string
                      imageId:
                        type: string
                      reason:
                        type: string
                        enum:
                          - Halted
                          - Aborted
                      rollout:
                        type: string
                      atMs:
                        type: number
                      untilMs:
                        type: number
                    required:
                      - stage
                      - version
                      - reason
                      - rollout
                      - atMs
                blockers:
                  default: []
                  type: array
                  items:
                    type: object
                    properties:
                      kind:
                        type: string
                      subject:
                        type: string
                      message:
                        type: string
                      sinceMs:
                        type: number
                      clearsByItself:
                        type: boolean
                    required:
                      - kind
                      - subject
                      - message
                      - sinceMs
                      - clearsByItself
              x-kubernetes-preserve-unknown-fields: true
