partitions:
  - name: default
    nodesortpolicy: {type: fair, resourceweights: {vcore: 2.5, memory: 1}}
    preemption: {enabled: true}
    placementrules:
      - {name: provided, filter: {type: deny, users: ["^bot-.*"], groups: [guests, interns]}}
      - {name: tag, value: namespace, create: true, parent: {name: fixed, value: root.teams}}
    limits: [{limit: all, users: [ana, "*"], groups: [staff], maxapplications: 9}]
    queues:
      - name: root
        submitacl: "ana staff"
        queues:
          - name: teams
            parent: true
            resources: &size {max: {vcore: 8, memory: 4Gi}, guaranteed: {vcore: 500m}}
            childtemplate: {maxapplications: 2, resources: *size, properties: {preemption.delay: 10s}}
          - name: etl
            resources: {<<: *size}
            properties: {priority.offset: 5, preemption.policy: fence}
            limits: [{users: [ana], maxresources: {vcore: 1}, maxapplications: 1}]
