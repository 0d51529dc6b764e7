FROM python:3.14-slim-bookworm

# The image with CUDA names a C compiler here, which Triton needs at run time.
ARG EXTRA_PACKAGES=""
RUN apt-get update \
 && apt-get install -y --no-install-recommends redis-server $EXTRA_PACKAGES \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 qfleet \
 && install -d -o qfleet -g qfleet /work /work/runs \
 && install -d -o qfleet -g qfleet -m 700 /secrets \
 && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
WORKDIR /opt/source

# PyPI's torch brings several GB of CUDA libraries; the one in this index has none.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt .
# The index for older cards ends at an earlier torch.
RUN sed -i 's/^torch==/torch<=/' constraints.txt \
 && pip install --no-deps -c constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch

COPY pyproject.toml .
RUN python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], "setuptools", sep="\n")' >requirements.txt \
 && pip install -c constraints.txt -r requirements.txt

# Only this is run again after a change to the code.
COPY . .
RUN pip install --no-deps --no-build-isolation --no-index . && chmod -R a+rX .

USER qfleet
WORKDIR /work
CMD ["qfleet", "--help"]
