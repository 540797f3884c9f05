#!/bin/bash
mkdir -p scores
python evaluate.py "$1" >"scores/$1.txt"
