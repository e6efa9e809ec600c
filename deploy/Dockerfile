# From the repository's root: docker build -f deploy/Dockerfile -t workbench .
FROM python:3.14-slim-trixie AS build
WORKDIR /source
# Mounted, not copied, so that no layer holds the outputs of notebooks that have been run.
RUN --mount=type=bind,target=/source \
    python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim-trixie
# Graphviz, which draws the lineage, links against these.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends fonts-dejavu-core libexpat1 libglib2.0-0t64 libx11-6 libxext6 libxrender1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 analyst \
    && install -d -o analyst /site
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH DO_NOT_TRACK=1
USER 1000
WORKDIR /home/analyst
RUN workbench init .
ENTRYPOINT ["workbench"]
CMD ["lab", "--ip=0.0.0.0", "--no-browser"]
