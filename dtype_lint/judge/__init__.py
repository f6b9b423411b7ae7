"""From the facts to a report. Start at `judgement.judge`, and list a new check in `judgement.CHECKS`.

A check takes `Facts` and yields findings. There is a folder of checks for each question that a report answers, and
one for the deployment. The files beside the folders build the other parts of a report.

Judging reads no file but the shipped rules, and neither the environment nor the clock. `collect/` does the reading.
"""
