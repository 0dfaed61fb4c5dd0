# From the repository's root: docker build -f deploy/Dockerfile -t consense:0.2.0 .
ARG BASE=python:3.14.8-slim-trixie

FROM ${BASE} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/consense \
 && /opt/consense/bin/pip install --no-cache-dir --disable-pip-version-check -c constraints.txt .

FROM ${BASE}
# A new Docker volume inherits the owner of its mount point.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/consense consense \
 && install -d -o consense -g consense -m 0700 /var/lib/consense
COPY --from=build /opt/consense /opt/consense
ENV PATH=/opt/consense/bin:$PATH \
    CONSENSE_STATE_DIR=/var/lib/consense/state
# A numeric user ID, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/consense
ENTRYPOINT ["consense"]
CMD ["run"]
