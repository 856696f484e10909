# Inputs reach the shell only as variables, because an expression in a script would run as code.
name: kindlb
description: Install a release of kindlb, the load balancer for kind, and start it

inputs:
  version:
    description: A version, or latest. The default is the action's tag if that is a version, else latest.
    default: ""
  url:
    description: The page of releases, or a mirror. The default is that of the action's repository.
    default: ""
  flags:
    description: Flags of `kindlb start`, separated by spaces or lines. Quotes mean nothing.
    default: ""
  sudo:
    description: true installs in /usr/local/bin and starts it as root; false uses ~/.local/bin and no privilege.
    default: "true"
  start:
    description: false only installs it.
    default: "true"

outputs:
  version:
    description: The version that was installed
    value: ${{ steps.kindlb.outputs.version }}

runs:
  using: composite
  steps:
    - id: kindlb
      name: Install and start kindlb
      shell: bash
      env:
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_URL: ${{ inputs.url }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_SUDO: ${{ inputs.sudo }}
        INPUT_START: ${{ inputs.start }}
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
      run: |
        fail() { printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2 && exit 2; }
        [[ $INPUT_SUDO,$INPUT_START =~ ^(true|false),(true|false)$ ]] ||
          fail "sudo is \"$INPUT_SUDO\" and start is \"$INPUT_START\"" "make each true or false"
        [[ -n $INPUT_URL$ACTION_REPOSITORY ]] ||
          fail "an action that is used by its path has no repository" "give the input url"
        url=${INPUT_URL:-$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases}
        version=latest
        [[ ! $ACTION_REF =~ ^v[0-9]+\.[0-9]+\.[0-9]+ ]] || version=$ACTION_REF

        folder=$HOME/.local/bin runner=(env)
        if [[ $INPUT_SUDO == true ]]; then
          # sudo would drop the job's settings.
          kept=$(printf '%s,' "${!KINDLB_@}" {http,https,no}_proxy {HTTPS,NO}_PROXY {CONTAINER,DOCKER}_HOST)
          kept+=KIND_EXPERIMENTAL_PROVIDER
          folder=/usr/local/bin runner=(sudo --non-interactive "--preserve-env=$kept")
        fi

        echo "$folder" >>"$GITHUB_PATH"
        PATH=$folder:$PATH
        "${runner[@]}" sh "$GITHUB_ACTION_PATH/../../../scripts/install.sh" \
          --url "$url" --version "${INPUT_VERSION:-$version}" --dir "$folder"
        installed=$("$folder/kindlb" version)
        echo "version=${installed#kindlb }" >>"$GITHUB_OUTPUT"

        if [[ $INPUT_START == true ]]; then
          read -ra flags <<<"${INPUT_FLAGS//[$'\r\n']/ }"
          "${runner[@]}" "$folder/kindlb" start "${flags[@]}"
        fi
