# A small cluster with every kind that Tonnage reads, and the annotations that it parses.
apiVersion: v1
kind: Namespace
metadata:
  name: data
  labels: {team: data}
  annotations:
    yunikorn.apache.org/namespace.quota: '{"cpu": "64", "memory": "256Gi"}'
    yunikorn.apache.org/namespace.guaranteed: '{"cpu": "1"}'
    yunikorn.apache.org/namespace.max.cpu: "32"
    yunikorn.apache.org/namespace.maxApps: "9"
    yunikorn.apache.org/parentqueue: root.teams
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: yunikorn}
data:
  queues.yaml: |
    partitions:
      - name: default
        nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2.5, memory: 1}}
        placementrules:
          - {name: provided, filter: {type: deny, users: ["^bot-.*"]}}
          - {name: tag, value: namespace, create: true, parent: {name: fixed, value: root.teams}}
        queues:
          - name: root
            submitacl: "*"
            queues:
              - {name: teams, parent: true, childtemplate: {maxapplications: 20}}
              - name: etl
                resources: {max: {vcore: 8, memory: 64Gi}, guaranteed: {vcore: 2}}
                properties: {priority.offset: 5, preemption.delay: 10s, application.sort.policy: fair}
                limits: [{users: [ana], maxresources: {vcore: 6}, maxapplications: 3}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-autoscaler-priority-expander, namespace: kube-system}
data: {priorities: '{50: [".*spot.*"], 10: [".*"]}'}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent, annotations: {yunikorn.apache.org/allow-preemption: "false"}}
value: 1000
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandboxed}
overhead: {podFixed: {cpu: 10m}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: usual}
spec: {limits: [{type: Container, defaultRequest: {memory: 64Mi}, max: {cpu: "8"}}]}
---
apiVersion: karpenter.azure.com/v1beta1
kind: AKSNodeClass
metadata: {name: default}
spec: {imageFamily: AzureLinux, maxPods: 50, tags: {team: data}, kubelet: {cpuCFSQuotaPeriod: 100ms}}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  weight: 5
  limits: {cpu: "64", nodes: "9"}
  disruption:
    consolidateAfter: 10s
    budgets: [{nodes: 50%}, {nodes: "0", schedule: 0 9 * * 1-5, duration: 1h, reasons: [Drifted]}]
  template:
    metadata: {labels: {tier: general}}
    spec:
      nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}
      expireAfter: 720h
      terminationGracePeriod: 1h
      startupTaints: [{key: agent, effect: NoSchedule}]
      requirements:
        - {key: karpenter.azure.com/sku-cpu, operator: Lt, values: ["17"], minValues: 1}
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata: {name: discount}
spec:
  requirements: [{key: karpenter.azure.com/sku-family, operator: In, values: [D]}]
  priceAdjustment: -5%
  capacity: {example.test/fuse: "4"}
---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata:
  name: general-1
  uid: claim-1
  creationTimestamp: "2026-01-01T00:00:00Z"
  finalizers: [karpenter.sh/termination]
  labels: {karpenter.sh/nodepool: general}
  annotations:
    tonnage.sh/pods: default/gang-0
    tonnage.sh/expected-allocatable: '{"cpu": "3860m", "memory": "12Gi", "pods": "50"}'
    tonnage.sh/expected-attach-limits: '{"disk.csi.azure.com": 8}'
    tonnage.sh/replaces: general-0
    karpenter.sh/nodeclaim-termination-timestamp: "2026-06-01T00:00:00Z"
spec:
  nodeClassRef: {group: karpenter.azure.com, kind: AKSNodeClass, name: default}
  requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [Standard_D4s_v5]}]
status:
  providerID: azure:///vms/general-1
  nodeName: node-1
  conditions:
    - {type: Launched, status: "True", lastTransitionTime: "2026-01-01T00:00:10Z"}
    - {type: Registered, status: "True", lastTransitionTime: "2026-01-01T00:01:00Z"}
    - {type: Initialized, status: "True", lastTransitionTime: "2026-01-01T00:01:10Z"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  uid: node-1
  resourceVersion: "7"
  creationTimestamp: "2026-01-01T00:01:00Z"
  annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: "false", tonnage.sh/was-cordoned: "false"}
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    karpenter.sh/registered: "true"
    karpenter.sh/initialized: "true"
    karpenter.azure.com/sku-cpu: "4"
    kubernetes.io/hostname: node-1
    node.kubernetes.io/instance-type: Standard_D4s_v5
    topology.kubernetes.io/zone: eastus-1
spec:
  providerID: azure:///vms/general-1
  taints: [{key: DeletionCandidateOfClusterAutoscaler, value: "1767225600", effect: PreferNoSchedule}]
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "50"}
  allocatable: {cpu: 3860m, memory: 12Gi, pods: "50"}
  nodeInfo: {kubeletVersion: v1.34.3}
  conditions: [{type: Ready, status: "True", lastTransitionTime: "2026-01-01T00:01:05Z"}]
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: node-1}
spec: {drivers: [{name: disk.csi.azure.com, allocatable: {count: 8}}]}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: disks, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: disk.csi.azure.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-1}
spec:
  storageClassName: disks
  accessModes: [ReadWriteOnce]
  capacity: {storage: 2Gi}
  csi: {driver: disk.csi.azure.com, volumeHandle: disk-1}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eastus-1]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: store}
spec: {storageClassName: disks, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-0
  uid: web-0
  creationTimestamp: "2026-01-01T00:02:00Z"
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: old-web, uid: old-web, controller: true}]
  annotations:
    karpenter.sh/do-not-disrupt: 30m
    controller.kubernetes.io/pod-deletion-cost: "100"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: cache
spec:
  nodeName: node-1
  schedulerName: tonnage
  priority: 0
  terminationGracePeriodSeconds: 30
  containers: [{name: main, image: app, resources: {requests: {cpu: 500m, memory: 1Gi}}}]
  volumes: [{name: cache, emptyDir: {}}]
status: {phase: Running, startTime: "2026-01-01T00:02:01Z", conditions: [{type: Ready, status: "True"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: gang-0
  labels: {applicationId: spark-1, queue: root.etl}
  annotations:
    yunikorn.apache.org/user.info: '{"user": "ana", "groups": ["staff"]}'
    yunikorn.apache.org/task-group-name: workers
    yunikorn.apache.org/task-groups: '[{"name": "workers", "minMember": 2, "minResource": {"cpu": "2"}, "nodeSelector": {"tier": "general"}}]'
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=600 gangSchedulingStyle=Hard
spec:
  schedulerName: tonnage
  containers: [{name: main, image: app, resources: {requests: {cpu: "2"}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: picky
  namespace: data
  labels: {app: picky, scheduling.x-k8s.io/pod-group: solo}
  annotations: {cluster-autoscaler.kubernetes.io/pod-scale-up-delay: 5s, tonnage.sh/steering: node-1}
spec:
  schedulerName: tonnage
  priorityClassName: urgent
  runtimeClassName: sandboxed
  containers: [{name: main, image: app, ports: [{containerPort: 80, hostPort: 80}], resources: {limits: {cpu: "1"}}}]
  tolerations: [{key: spot, operator: Exists}]
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: picky}}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: karpenter.azure.com/sku-cpu, operator: Gt, values: ["1"]}]}]
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          namespaceSelector: {}
          labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: solo, namespace: data}
spec: {minMember: 1, minResources: {cpu: "1"}, scheduleTimeoutSeconds: 600}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: train}
spec: {minMember: 1, minTaskMember: {worker: 1}, queue: root.etl}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 1
  completions: 2
  template:
    metadata: {annotations: {scheduling.k8s.io/group-name: train, volcano.sh/task-spec: worker}}
    spec:
      schedulerName: tonnage
      containers: [{name: main, resources: {requests: {cpu: 200m}}}]
      volumes: [{name: store, persistentVolumeClaim: {claimName: store}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, resources: {requests: {cpu: 100m}}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec: {containers: [{name: main, image: app, resources: {requests: {cpu: 50m}}}], tolerations: [{operator: Exists}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 50%, selector: {matchLabels: {app: web}}}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: spare}
template: {spec: {containers: [{name: main, image: app, resources: {requests: {cpu: 100m}}}]}}
---
apiVersion: autoscaling.x-k8s.io/v1beta1
kind: CapacityBuffer
metadata: {name: spare}
spec: {podTemplateRef: {name: spare}, replicas: 1, limits: {cpu: "1"}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: soon}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: spare}, count: 1}]
