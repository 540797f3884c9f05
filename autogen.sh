#!/bin/sh
# Generates configure. Release tarballs already have it.
exec autoreconf --install "$(dirname "$0")"
