#!/usr/bin/env bash
# The same command on every host of a Cloud TPU slice:
#   launch/tpu.sh NAME ZONE --config default --data gs://BUCKET/DATA --workdir gs://BUCKET/RUN
# Each host needs the package with its `tpu` extra. Ctrl-C here makes the run save and stop. A lost
# connection does not stop it. After a pre-emption, run this again to resume.
set -uo pipefail

name=${1:?usage: launch/tpu.sh NAME ZONE [training arguments]}
zone=${2:?usage: launch/tpu.sh NAME ZONE [training arguments]}
shift 2
job=.alexnet-jax/$(date +%Y%m%d-%H%M%S)-$$ # On each host: the log, the process's id and its status.

# These two run on the hosts. gcloud repeats a command whose connection fails, so only the first
# call starts the training, and a later one follows it.
# shellcheck disable=SC2317,SC2329
follow() {
  local job=$HOME/$1
  shift
  mkdir -p "${job%/*}"
  if mkdir "$job" 2>/dev/null; then
    # shellcheck disable=SC2016
    JAX_PLATFORMS=tpu,cpu setsid bash -c '"$@" & echo $! >"$0/pid"; wait $!; echo $? >"$0/status"' \
      "$job" "$@" >"$job/log" 2>&1 </dev/null &
  fi
  until [[ -s $job/pid || -s $job/status ]]; do sleep 0.1; done
  [[ -s $job/pid ]] && tail -c +1 -s 0.2 -f --pid="$(<"$job/pid")" "$job/log"
  for _ in {1..50}; do [[ -s $job/status ]] || sleep 0.1; done
  return "$(cat "$job/status" || echo 1)"
}

# shellcheck disable=SC2317,SC2329
stop() {
  local job=$HOME/$1
  mkdir -p "${job%/*}"
  if mkdir "$job" 2>/dev/null; then echo 143 >"$job/status"; fi # It has not started, and will not.
  until [[ -s $job/pid || -s $job/status ]]; do sleep 0.1; done
  [[ -s $job/status ]] || kill -TERM "$(<"$job/pid")"
}

on_all_hosts() {
  # Quoted, so that the remote shell takes each argument as it is.
  gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all \
    --command="$(declare -f "$1"); $(printf '%q ' "$@")" </dev/null
}

set -m # A group of its own keeps Ctrl-C from gcloud, which stays to show the save.
trap 'on_all_hosts stop "$job"' INT TERM
on_all_hosts follow "$job" "${PYTHON:-python3}" -m alexnet_jax.main --distributed "$@" &
following=$!
while kill -0 "$following" 2>/dev/null; do wait "$following"; done
wait "$following"
