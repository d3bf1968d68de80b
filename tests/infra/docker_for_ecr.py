"""Stands for `docker`, since the server's ECR has no registry: a push stores only a manifest."""

import json
import sys

arguments = sys.argv[1:]
tags = [each.rpartition(":")[2] for each in arguments if each.startswith("--tag=")]
if arguments[:2] == ["buildx", "inspect"]:
    print("Platforms: linux/amd64")
elif arguments[:2] == ["image", "inspect"]:
    sys.exit(1)
elif tags:
    import boto3

    amd64 = {"architecture": "amd64", "os": "linux"}
    digests = [each.partition("@")[2] for each in arguments if "@sha256:" in each]
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    manifest = {"mediaType": kind, "layers": []}
    if digests:
        parts = [{"mediaType": kind, "digest": d, "size": 1, "platform": amd64} for d in digests]
        manifest = {"mediaType": kind.replace(".v2", ".list.v2"), "manifests": parts}
    for tag in tags:
        boto3.client("ecr", "us-east-1").put_image(
            repositoryName="cloudrl-dev",
            imageManifest=json.dumps({"schemaVersion": 2, **manifest}),
            imageTag=tag,
        )
