import envdoctor

diagnosis = envdoctor.diagnose("venv", depth="quick", target_gpus=["V100"], target_driver="580")
for finding in diagnosis.findings:
    if finding.severity == "error":
        print(finding.id, finding.title)
