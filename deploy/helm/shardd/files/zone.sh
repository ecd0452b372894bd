# Writes to /zone/name the label ZONE_LABEL of the Kubernetes node NODE_NAME, which a pod cannot learn from its own fields.
set -eu

host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac
node=$(echo "Authorization: Bearer $(cat /api/token)" |
  curl --silent --show-error --fail --max-time 30 --noproxy '*' --cacert /api/ca.crt --header @- \
    "https://$host:$KUBERNETES_SERVICE_PORT/api/v1/nodes/$NODE_NAME?pretty=true")

# Each label is on a line of its own, and none can hold a quote or a brace.
zone=$(printf '%s\n' "$node" | sed -n '/^    "labels": {/,/}/p' | grep -F "\"$ZONE_LABEL\": " | cut -d '"' -f 4)
if [ -z "$zone" ]; then
  echo "the node $NODE_NAME has no label $ZONE_LABEL; add it, or change zoneLabel" >&2
  exit 1
fi
echo "$zone" >/zone/name
