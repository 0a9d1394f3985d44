# Turn a match into an annotated video and its episodes.
#   jointgaze run match.mp4 --config configs/broadcast.yaml
scene: sports
output: annotated.mp4
events: episodes.jsonl
frames: frames.jsonl
