# For `promtool test rules`: each alert fires for the host named after it, and none for a sound one.
rule_files: [../../../scripts/deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="sound"}', values: 1x70}
      - {series: 'lrec_recording{instance="sound"}', values: 1x70}
      - {series: 'lrec_updated_timestamp_seconds{instance="sound"}', values: 0+60x70}
      - {series: 'lrec_oldest_unshipped_age_seconds{instance="sound"}', values: 20x70}
      - {series: 'lrec_segments_deleted_before_hook_total{instance="sound"}', values: 3x70}
      - {series: 'lrec_segments_deleted_for_room_total{instance="sound"}', values: 0x70}
      - {series: 'lrec_lost_records_total{instance="sound"}', values: 0+5x70}
      - {series: 'lrec_samples_total{instance="sound",event="a",index="0"}', values: 0+1000x70}
      - {series: 'lrec_cache_full{instance="sound"}', values: 0x70}
      - {series: 'lrec_sideband_bytes_total{instance="sound"}', values: 0+100000x70}

      - {series: 'lrec_recording{instance="ended"}', values: 0x70}
      - {series: 'lrec_recording{instance="killed"}', values: 1x70}
      - {series: 'lrec_updated_timestamp_seconds{instance="killed"}', values: 0x70}
      - {series: 'lrec_recording{instance="vanished"}', values: 1x30 stale}
      - {series: 'up{instance="vanished"}', values: 1x70}
      - {series: 'lrec_recording{instance="retired"}', values: 1x30 stale}
      - {series: 'up{instance="retired"}', values: 1x30 stale}
      - {series: 'lrec_oldest_unshipped_age_seconds{instance="behind"}', values: 0+60x70}
      - {series: 'lrec_segments_deleted_before_hook_total{instance="lost"}', values: 0x30 1x40}
      - {series: 'lrec_segments_deleted_for_room_total{instance="full"}', values: 0x30 1x40}
      - {series: 'lrec_lost_records_total{instance="losing"}', values: 0+20x70}
      - {series: 'lrec_samples_total{instance="losing",event="a",index="0"}', values: 0+1000x70}
      - {series: 'lrec_cache_full{instance="cache"}', values: 1x70}
      - {series: 'lrec_sideband_bytes_total{instance="sideband"}', values: 0+100000000x70}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="LrecNotRecording",instance="ended"}', value: 1}
          - {labels: '{alertname="LrecNotRecording",instance="killed"}', value: 1}
          - {labels: '{alertname="LrecNotRecording",instance="vanished"}', value: 1}
          - {labels: '{alertname="LrecShippingBehind",instance="behind"}', value: 1}
          - {labels: '{alertname="LrecSegmentsLost",instance="lost"}', value: 1}
          - {labels: '{alertname="LrecDiskFull",instance="full"}', value: 1}
          - {labels: '{alertname="LrecLosingRecords",instance="losing"}', value: 1}
          - {labels: '{alertname="LrecCacheFull",instance="cache"}', value: 1}
          - {labels: '{alertname="LrecSidebandHigh",instance="sideband"}', value: 1}
