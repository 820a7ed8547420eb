# Build it in the unpacked package:
#
#   docker build --tag tandem --file configs/deploy/docker/Dockerfile .
#
# For GPU workers, give --build-arg BASE= an image that has CUDA 13's libraries and cuDNN 9.
ARG BASE=debian:12-slim
FROM ${BASE}

# The certificates are for an S3 store, and should be the latest.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY bin /opt/tandem/bin
COPY lib /opt/tandem/lib
COPY licenses /opt/tandem/licenses
COPY LICENSE /opt/tandem/
RUN install -d -o 10001 -g 10001 /var/lib/tandem
# The volume holds a server's store, a worker's cache of data, and what `tandem join` writes. A new
# volume takes its owner from the folder, so this line comes after the one that makes the folder.
VOLUME /var/lib/tandem

ENV PATH=/opt/tandem/bin:$PATH TANDEM_CACHE=/var/lib/tandem/cache
USER 10001:10001
WORKDIR /var/lib/tandem
EXPOSE 7000
CMD ["tandem-server", "--config", "/etc/tandem/server/server.txtpb", "--set", "state_dir=/var/lib/tandem/state"]
