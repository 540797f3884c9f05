#!/bin/sh
# Prints a C file that holds FOLDER/page.html with its style sheet and scripts inlined.
set -eu
cd "$1"

echo 'const char gf_page[] = {'
awk -F '"' '
    function inline(tag, file,    line) {
        print "<" tag ">"
        while ((getline line < file) > 0)
            print line
        print "</" tag ">"
    }
    /<link rel="stylesheet"/ { inline("style", $4); next }
    /<script src=/ { inline("script", $2); next }
    { print }
' page.html | od -A n -v -t o1 | sed "s/[0-7][0-7]*/'\\\\&',/g"
echo '0};'
