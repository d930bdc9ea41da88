# Prometheus alerts on lrec's --metrics, for five-minute segments that are shipped.
groups:
  - name: lrec
    rules:
      - alert: LrecNotRecording
        # An idle lrec rewrites its file once a minute. A killed one leaves it saying 1.
        # systemd removes it when the unit ends, though node_exporter is still up.
        expr: >
          lrec_recording == 0 or time() - lrec_updated_timestamp_seconds > 300
          or (max_over_time(lrec_recording[1d]) unless lrec_recording) and on (job, instance) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: lrec on {{ $labels.instance }} has ended or hangs
      - alert: LrecShippingBehind
        expr: lrec_oldest_unshipped_age_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: A segment on {{ $labels.instance }} has waited over 30 minutes to be shipped
      - alert: LrecSegmentsLost
        expr: increase(lrec_segments_deleted_before_hook_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: lrec on {{ $labels.instance }} deleted segments that were not shipped
      - alert: LrecDiskFull
        expr: increase(lrec_segments_deleted_for_room_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.instance }} fills before lrec reaches its own limit
      - alert: LrecLosingRecords
        expr: >
          rate(lrec_lost_records_total[15m])
          > 0.01 * sum without (event, index) (rate(lrec_samples_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: lrec on {{ $labels.instance }} loses over 1% of its records
      - alert: LrecCacheFull
        expr: lrec_cache_full == 1
        labels: {severity: warning}
        annotations:
          summary: The build-id cache of {{ $labels.instance }} is full, so new binaries may lack names
      - alert: LrecSidebandHigh
        expr: rate(lrec_sideband_bytes_total[30m]) > 1e6
        for: 30m
        labels: {severity: info}
        annotations:
          summary: lrec on {{ $labels.instance }} writes over 1 MB a second of names and mappings
