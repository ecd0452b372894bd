# Prometheus alert rules for shardd. docs/monitoring.md says what to do about each.
# Scrape each cluster as a job of its own, whose name starts with "shardd".
groups:
  - name: shardd
    rules:
      - alert: SharddShardsUnavailable
        expr: max by (job) (shardd_replicas_leaderless) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A node of {{ $labels.job }} finds no leader for {{ $value }} shards"
          description: Unless that node is cut off from the others, their keys are unavailable. `shardctl status` names the nodes to restart. If a majority is gone for good, see `shardctl recover`.

      - alert: SharddNodeStalled
        expr: shardd_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs, but its disk or its loop does not work"
          description: Its /healthz says which. Check the disk, then restart the node.

      - alert: SharddDiskFull
        expr: shardd_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, and its shards refuse new writes"
          description: Delete keys, free or add space there, or add nodes. Writes are then taken again by themselves.

      - alert: SharddReplicasDiffered
        expr: increase(shardd_checks_differed_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found replicas of a shard that differ"
          description: Its log names the shard and the odd node. Run `shardctl check`, and test that node's disk and memory.

      - alert: SharddNodeDown
        expr: up{job=~"shardd.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Restart it, or run `shardctl decommission` if it is gone for good.

      - alert: SharddPeersUnreachable
        expr: max by (job) (shardd_peers_down) > 0 unless on (job) (up == 0)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of {{ $labels.job }} do not hear each other, though all can be scraped"
          description: Their logs name the nodes that they miss. Check the network between them.

      - alert: SharddNodeNotJoined
        expr: shardd_member == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} belongs to no cluster"
          description: Check its --join addresses, and if the cluster is new run `shardctl init`.

      - alert: SharddUnderReplicated
        expr: sum by (job) (shardd_shards_under_replicated) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} shards of {{ $labels.job }} are short of a replica"
          description: If the number is not falling, repair has nowhere to put them. Add a node, or free disk space.

      - alert: SharddDiskFilling
        expr: >
          shardd_disk_free_bytes / shardd_disk_capacity_bytes < 0.15
          or shardd_disk_free_bytes / shardd_disk_capacity_bytes < 0.4 and predict_linear(shardd_disk_free_bytes[1h], 6 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Add nodes, grow the disk, or delete keys and run `shardctl compact`.

      - alert: SharddSlowDisk
        expr: histogram_quantile(0.99, rate(shardd_sync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred takes over {{ $value | humanizeDuration }} on {{ $labels.instance }}"
          description: Writes wait for syncs. Look for a failing disk, a throttled volume or another program that uses it.

      - alert: SharddCompactionBehind
        expr: shardd_engine_l0_sublevels > 24
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The storage engine of {{ $labels.instance }} is falling behind its writes"
          description: At 48 sublevels it holds writes back. Add nodes or use a faster disk.

      - alert: SharddLoopSaturated
        expr: rate(shardd_loop_busy_seconds_total[5m]) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The loop of {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time"
          description: The node can serve little more. Add nodes, or look for a hot key with `shardctl shards`.

      - alert: SharddSlowCalls
        expr: histogram_quantile(0.99, sum by (job, kind, le) (rate(shardd_request_duration_seconds_bucket{kind=~"get|write"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One {{ $labels.kind }} in a hundred takes over {{ $value | humanizeDuration }} in {{ $labels.job }}"
          description: Compare the nodes' sync times and loops on the dashboard.

      - alert: SharddLeadersUnstable
        expr: >
          sum by (job) (increase(shardd_elections_total[5m])) - sum by (job) (increase(shardd_splits_total[5m]))
          > 3 * sum by (job) (shardd_leaders) + 20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The shards of {{ $labels.job }} keep changing leaders"
          description: Look in the logs for a node that goes down and comes back. On a slow network, raise failure-timeout.

      - alert: SharddClocksLeapt
        expr: shardd_clock_leap_seconds > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The clocks that {{ $labels.instance }} hears have leapt {{ $value | humanizeDuration }} ahead"
          description: The cluster keeps its own time for an hour, and then expires keys and drops history by theirs. If they are wrong, put them back before then.

      - alert: SharddClockOff
        expr: shardd_clock_error_seconds != 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} off the others'"
          description: The node follows the others' clocks meanwhile. Repair its time service.

      - alert: SharddCertificateExpiring
        expr: shardd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends in {{ $value | humanizeDuration }}"
          description: The other nodes will then refuse it. Run `shardctl certs create --renew`, and copy the new tls.crt to the node.
