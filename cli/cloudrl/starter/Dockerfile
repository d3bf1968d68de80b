# Dependencies only: cloudrl brings the code with each submission, so edits need no new image.
FROM python:3.12-slim
COPY requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir boto3 -r /tmp/requirements.txt
