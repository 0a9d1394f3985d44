# Turn a match into an annotated video, tables and a report. See docs/broadcasts.md.
#   jointgaze run match.mp4 --config configs/broadcast.yaml
#   jointgaze batch season/ --out results --config configs/broadcast.yaml
scene: sports
output: annotated.mp4
events: events.jsonl
export: [report.html, episodes.csv, annotations.eaf]
