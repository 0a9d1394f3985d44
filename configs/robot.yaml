# Feed a robot's controller, which reads ws://127.0.0.1:8470/events?frames=1.
#   jointgaze run --config configs/robot.yaml
sources:
  - name: head
    url: 0
serve: 8470
scene: room
onset_seconds: 0.05  # reacts sooner, at the price of more short episodes
release_seconds: 0.3
smoothing_seconds: 0.06
