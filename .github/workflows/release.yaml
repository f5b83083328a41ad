# Checked with actionlint. It has not run on GitHub.
#
# Set the variables REGISTRY (a host) and REGISTRY_PATH (such as an organisation),
# and the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      BASE: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: docker/setup-buildx-action@v3
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/kaniward/Chart.yaml
          grep -Fx "appVersion: $version" charts/kaniward/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - name: Log in
        run: |
          docker login "$REGISTRY" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "$REGISTRY" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Push the image
        run: docker buildx build --platform linux/amd64,linux/arm64 --tag "$BASE/kaniward:$VERSION" --push .
      - name: Push the chart
        run: |
          sed -i "s|^  repository: kaniward$|  repository: $BASE/kaniward|" charts/kaniward/values.yaml
          helm package charts/kaniward
          helm push "kaniward-$VERSION.tgz" "oci://$BASE/charts"
      - name: Publish the release
        run: |
          sed "s|kaniward:$VERSION|$BASE/&|" deploy/kaniward.yaml > kaniward.yaml
          gh release create "$GITHUB_REF_NAME" --generate-notes kaniward.yaml "kaniward-$VERSION.tgz"
        env:
          GH_TOKEN: ${{ github.token }}
