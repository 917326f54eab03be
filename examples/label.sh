#!/bin/sh
# Labels one picture with grpcurl, which learns the protocol by reflection.
# Usage: label.sh CREDENTIALS_FOLDER DETECTOR PICTURE
set -eu
# Through the environment, so that the token is not in the list of processes.
TOKEN=$(cat "$1/token")
export TOKEN

printf '{"detector": "%s", "picture": {"data": "%s"}}' "$2" "$(base64 <"$3" | tr -d '\n')" |
    grpcurl -cacert "$1/ca.pem" -expand-headers -H 'authorization: Bearer ${TOKEN}' \
        -emit-defaults -d @ "$(cat "$1/address")" fieldmark.v1.LabelService/LabelPictures
