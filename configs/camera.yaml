# Watch live cameras in a browser, at http://127.0.0.1:8470/. See docs/cameras.md.
#   jointgaze run --config configs/camera.yaml
sources:
  - name: desk
    url: 0  # the first webcam
    zones:  # draw your own in the viewer
      - name: screen
        polygon: [[0.3, 0.3], [0.7, 0.3], [0.7, 0.9], [0.3, 0.9]]
        dwell_seconds: 10
  # - name: shop
  #   url: rtsp://user:password@camera.example/stream
  #   ignore:  # a poster
  #     - [[0, 0], [0.2, 0], [0.2, 0.4], [0, 0.4]]
serve: 8470
scene: room
onset_seconds: 0.5  # leaves out passing glances
release_seconds: 1.0

# Nothing is stored unless you ask:
# database: episodes.db
# snapshot_days: 7
# blur_faces: true
