# For `promtool test rules`. Job 1 stalls after 10 minutes and takes no checkpoint, job 2 is sound,
# and job 3 has finished.
rule_files: [../../configs/deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tandem_job_rounds_total{job_id="1"}', values: 0+50x10 500+0x30}
      - {series: 'tandem_job_rounds_total{job_id="2"}', values: 0+50x40}
      - {series: 'tandem_job_rounds_total{job_id="3"}', values: 500+0x40}
      - {series: 'tandem_job_state{job_id="1",state="RUNNING"}', values: 1+0x40}
      - {series: 'tandem_job_state{job_id="2",state="RUNNING"}', values: 1+0x40}
      - {series: 'tandem_job_state{job_id="3",state="SUCCEEDED"}', values: 1+0x40}
      - {series: 'tandem_job_checkpoint_age_seconds{job_id="1"}', values: 0+60x40}
      - {series: 'tandem_job_checkpoint_age_seconds{job_id="2"}', values: 0+60x40}
      - {series: 'tandem_job_checkpoint_interval_seconds{job_id="1"}', values: 600+0x40}
      - {series: 'tandem_job_checkpoint_interval_seconds{job_id="2"}', values: 0+0x40}
    alert_rule_test:
      - {eval_time: 12m, alertname: TandemJobStalled}
      - {eval_time: 20m, alertname: TandemCheckpointStale}
      - eval_time: 22m
        alertname: TandemJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations:
              summary: Job 1 is running, and has ended no round for over 5 minutes.
      - eval_time: 30m
        alertname: TandemCheckpointStale
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations:
              summary: Job 1 has missed its checkpoints.
