FROM python:3.13-slim AS build
ARG EXTRAS=postgres,redis
COPY pyproject.toml README.md /source/
COPY src /source/src
RUN python -m venv /opt/reach && /opt/reach/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.13-slim
COPY --from=build /opt/reach /opt/reach
RUN useradd --uid 10001 --create-home reach && install -d -o reach -m 700 /var/lib/agent-reach
COPY deploy/reach-config.yaml /etc/agent-reach/
ENV PATH=/opt/reach/bin:$PATH AGENT_REACH_CONFIG=/etc/agent-reach/reach-config.yaml
USER 10001
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz', timeout=3)"]
ENTRYPOINT ["agent-reach"]
CMD ["start", "--host", "0.0.0.0"]
