# packaging/build gives this the trees that `cmake --install` has made, so the packages hold what was tested.
recipe:
  name: run
  version: ${{ env.get("RUN_VERSION") }}

build:
  dynamic_linking:
    binary_relocation: false # each run copies its programs, so none may find its libraries by its own place
    missing_dso_allowlist: ["*"]

about:
  license: MIT
  summary: Trains on Slurm from one TOML file

outputs:
  - package:
      name: run
    build:
      script:
        env:
          STAGE: ${{ env.get("RUN_STAGE") }}
        content: cp -R "$STAGE/run/." "$PREFIX"
    requirements:
      run:
        - __glibc >=2.28

  - package:
      name: run-train
    build:
      string: ${{ env.get("RUN_VARIANT") }}_0
      script:
        env:
          STAGE: ${{ env.get("RUN_STAGE") }}
          BUILT_IN: ${{ env.get("RUN_BUILT_IN") }}
          PATCHELF: ${{ env.get("RUN_PATCHELF") }}
        # conda writes the user's prefix in place of $PREFIX.
        content: |
          cp -R "$STAGE/train/." "$PREFIX"
          "$PATCHELF" --force-rpath --set-rpath "$PREFIX/lib" "$PREFIX/bin/run-train"
          sed -i "s|$BUILT_IN|$PREFIX|g" "$PREFIX/lib/cmake/run/runConfig.cmake"
    requirements:
      run:
        - run ==${{ env.get("RUN_VERSION") }}
        - libtorch ${{ env.get("RUN_LIBTORCH") }}
