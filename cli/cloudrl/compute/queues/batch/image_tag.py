"""Keeps a submission's image in the stack's repository, where untagged images expire."""

import logging

from cloudrl.core import aws

log = logging.getLogger(__name__)


def keep_image(image: str | None, repository: str | None, region: str) -> None:
    """Gives a pinned image a tag that never moves, since a later push may take its own."""
    place, _, digest = (image or "").partition("@")
    if not digest or place != repository:
        return
    ecr, name = aws.client("ecr", region), place.partition("/")[2]
    try:
        with aws.attempting("tag the image", ignore=("ImageAlreadyExistsException",)):
            reply = ecr.batch_get_image(repositoryName=name, imageIds=[{"imageDigest": digest}])
            for found in reply["images"][:1]:  # there is one for each tag
                ecr.put_image(
                    repositoryName=name,
                    imageTag=f"used-{digest.partition(':')[2]}",
                    **{key: value for key, value in found.items() if "Manifest" in key},
                )
    except aws.AwsError as error:
        log.warning("%s. It will expire if it loses its last tag.", error)
