# Watch live cameras in a browser, at http://127.0.0.1:8470/. Nothing is stored.
#   jointgaze run --config configs/camera.yaml
sources:
  - name: desk
    url: 0  # the first webcam
  # - name: shop
  #   url: rtsp://user:password@camera.example/stream
serve: 8470
scene: room
onset_seconds: 0.5  # leaves out passing glances
release_seconds: 1.0
