groups:
  - name: tandem
    rules:
      - alert: TandemJobStalled
        expr: >
          changes(tandem_job_rounds_total[5m]) == 0
          and on (instance, job_id) tandem_job_state{state="RUNNING"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} is running, and has ended no round for over 5 minutes.
      - alert: TandemJobCannotGoOn
        expr: tandem_job_rounds_total > 0 and on (instance, job_id) tandem_job_state{state="QUEUED"}
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} has trained, and has been back in the queue for 10 minutes.
      - alert: TandemCoordinatorDown
        expr: up{job="tandem"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The coordinator at {{ $labels.instance }} does not answer.
      - alert: TandemCheckpointStale
        expr: tandem_job_checkpoint_age_seconds > 2 * (tandem_job_checkpoint_interval_seconds > 0) + 300
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} has missed its checkpoints.
      - alert: TandemCertificateExpiring
        expr: tandem_member_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels:
          severity: warning
        annotations:
          summary: The certificate of {{ $labels.member }} expires within two weeks.
