# Take a robot's frames at ws://127.0.0.1:8470/ingest, and answer on /events. See docs/robots.md.
#   jointgaze run --config configs/robot.yaml
sources:
  - name: head
    url: ingest://  # or 0, for a webcam on this machine
serve: 8470
scene: room
camera_frame: head_camera_optical
onset_seconds: 0.05  # reacts sooner, at the price of more short episodes
release_seconds: 0.3
smoothing_seconds: 0.06
cue_seconds: 0.25

# rosbridge: ws://127.0.0.1:9090
# mqtt: mqtt://127.0.0.1
# objects: true  # outline and name each target
