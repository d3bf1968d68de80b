"""What building and pushing images needs: buildx, registries and a base to build on."""
