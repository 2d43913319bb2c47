# Untested: this file has not been built. From the repository's root:
#   docker build -f deploy/Dockerfile -t metercast .
#   docker run -p 8000:8000 -v metercast:/data -e METERCAST_READ_TOKEN -e METERCAST_WRITE_TOKEN metercast
FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir '/source[mqtt,kafka]' && useradd --create-home metercast && install -d -o metercast /data
USER metercast
# The name is part of the MQTT session, so it must not change with the container.
ENV METERCAST_STATE=/data/state METERCAST_HOST=0.0.0.0 METERCAST_NAME=node NUMBA_CACHE_DIR=/data/kernels
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["metercast", "serve"]
