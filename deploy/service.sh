#!/bin/sh
# What the containers of docker-compose.yml run: service.sh ROLE [ARGUMENT...]
set -eu

make_secret() {
  [ -s "$1" ] || (umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' >"$1")
}

redis_answers() {
  [ -s "$QFLEET_REDIS_PASSWORD_FILE" ] &&
    REDISCLI_AUTH=$(cat "$QFLEET_REDIS_PASSWORD_FILE") timeout 5 redis-cli -h redis ping 2>/dev/null |
    grep -qx PONG
}

# Docker restarts a container that exits, which is how a run outlives a kill or a reboot. So when
# the command ends by itself, having finished, failed or been told to stop, the container rests.
run_then_rest() {
  "$@" &
  child=$!
  trap 'kill -s TERM $child; wait $child; exit' TERM INT
  wait $child && code=0 || code=$?
  [ "$code" -lt 128 ] || exit "$code"
  [ "$code" = 0 ] || touch /tmp/failed
  echo "qfleet ended with exit code $code. This container rests until it is restarted."
  exec sleep infinity
}

role=$1
shift
case $role in
  redis)
    make_secret "$QFLEET_SECRET_FILE"
    make_secret "$QFLEET_REDIS_PASSWORD_FILE"
    umask 077
    cat >/tmp/redis.conf <<CONF
requirepass $(cat "$QFLEET_REDIS_PASSWORD_FILE")
save ""
maxmemory-policy noeviction
CONF
    exec redis-server /tmp/redis.conf
    ;;
  redis-answers) redis_answers ;;
  qfleet)
    rm -f /tmp/failed
    # After a reboot, Docker starts the containers in any order.
    until redis_answers; do sleep 1; done
    run_then_rest qfleet "$@"
    ;;
esac
