# Build from the repository's root:  docker build -f deploy/Dockerfile -t tick .
# Then add your app in an image of your own:  FROM tick, COPY jobs.py /app/, ENV TICK_APP=jobs:app
FROM python:3.13-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 tick

COPY pyproject.toml README.md /src/
COPY tick /src/tick
RUN pip install --no-cache-dir /src

USER 10001
WORKDIR /app
# `run --forever` can be process 1 by itself. tini does the same for `run` and `serve`: it reaps what commands leave
# behind, and passes a stop signal to tick alone.
ENTRYPOINT ["tini", "--", "tick"]
CMD ["run", "--forever"]
