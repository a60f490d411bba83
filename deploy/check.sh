#!/usr/bin/env bash
# Static checks of the files in this folder. They need no container engine, cluster or root.
set -euo pipefail
cd "$(dirname "$0")"

compose=(docker compose)
if command -v docker-compose >/dev/null; then compose=(docker-compose); fi
missing=()
for tool in hadolint helm systemd-analyze; do
  command -v "$tool" >/dev/null || missing+=("$tool")
done
"${compose[@]}" version >/dev/null 2>&1 || missing+=(docker-compose)
if [ ${#missing[@]} -gt 0 ]; then
  echo "Nothing was checked. Install: ${missing[*]}" >&2
  exit 2
fi

echo "== hadolint"
hadolint Dockerfile

echo "== docker compose config"
"${compose[@]}" --file compose.yaml config --quiet

echo "== helm lint and template"
chart() {
  local options=("$@" --set image=fairsum:local --kube-version 1.29.0)
  helm lint --strict --quiet "${options[@]}"
  helm template example "${options[@]}" >/dev/null
}
running=(--set study=adult --set metrics.enabled=true --set-json 'metrics.from=[{"podSelector":{}}]')
site=(helm/fairsum-site --set 'egress.cidrs={203.0.113.7/32}')
chart "${site[@]}"
chart "${site[@]}" "${running[@]}" --set dataClaim=rows --set proxySecret=proxy
chart helm/fairsum-coordinator
chart helm/fairsum-coordinator "${running[@]}" --set 'siteCidrs={198.51.100.0/24}'

echo "== systemd-analyze verify and security"
units=$(mktemp -d)
trap 'rm -r "$units"' EXIT
for file in systemd/*.service; do
  unit=$units/$(basename "${file/@/@example}")
  # `verify` wants the program to exist, and Fairsum need not be installed here.
  sed 's|^ExecStart=/opt/fairsum/bin/fairsum |ExecStart=/bin/true |' "$file" >"$unit"
  # It reports a misspelt setting, and still exits 0.
  if ! faults=$(systemd-analyze verify "$unit" 2>&1) || [ -n "$faults" ]; then
    echo "$file: $faults" >&2
    exit 1
  fi
  # The threshold is in tenths: an exposure above 2.0 of 10 fails.
  systemd-analyze security --offline=true --threshold=20 "$unit" | tail -n 1
done

echo "All checks passed."
