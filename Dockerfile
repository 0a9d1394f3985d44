# See docs/cameras.md.
FROM python:3.12-slim
# ffmpeg receives SRT; Triton needs a C compiler on a GPU.
RUN apt-get update && apt-get install -y --no-install-recommends ffmpeg gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
ARG EXTRAS=robot
RUN pip install --no-cache-dir "/src[$EXTRAS]" \
    && useradd --create-home --uid 1000 --groups video jointgaze \
    && install -d -o jointgaze /data
USER jointgaze
WORKDIR /data
RUN jointgaze build --backend onnxruntime
EXPOSE 8470
ENTRYPOINT ["jointgaze"]
CMD ["run", "--config", "camera.yaml", "--serve", "0.0.0.0:8470", "--events", "/dev/null"]
