FROM python:3.12-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Without this, pip takes a CUDA build of several gigabytes.
RUN pip install "torch>=2.8,<3" "torchvision>=0.23" --index-url https://download.pytorch.org/whl/cpu
COPY requirements.txt /app/
RUN pip install -r /app/requirements.txt && useradd --create-home --uid 1000 user

WORKDIR /app
COPY app.py ./
COPY advdemo advdemo
COPY assets assets
# The app's user cannot write here, and would compile these at every start.
RUN python -m compileall -q advdemo

USER 1000
ENV HOME=/home/user GRADIO_SERVER_NAME=0.0.0.0 GRADIO_SERVER_PORT=7860
# Its own address is of no use to students, so none is printed.
ENV ADVDEMO_IN_CONTAINER=1
RUN python app.py download mobilenetv3 detr

EXPOSE 7860
# A static file, which needs no password.
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import os, urllib.request as web; web.urlopen(f'http://127.0.0.1:{os.environ[\"GRADIO_SERVER_PORT\"]}/advdemo/app.js', timeout=10)"]
ENTRYPOINT ["python", "app.py"]
CMD ["serve"]
