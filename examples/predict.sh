#!/bin/sh
# Classifies one photo with grpcurl, which learns the protocol by reflection.
# Usage: predict.sh CREDENTIALS_FOLDER MODEL PHOTO
set -eu
# Through the environment, so that the token is not in the list of processes.
TOKEN=$(cat "$1/token")
export TOKEN

printf '{"model": "%s", "photo": "%s"}' "$2" "$(base64 <"$3" | tr -d '\n')" |
    grpcurl -cacert "$1/ca.pem" -expand-headers -H 'authorization: Bearer ${TOKEN}' \
        -emit-defaults -d @ "$(cat "$1/address")" fieldmark.v1.PredictService/Predict
