project(
  'fastrbf', 'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
openmp = dependency('openmp', required: get_option('openmp'))

add_project_arguments(
  '-X', 'language_level=3,boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False',
  '-I', meson.project_source_root(),
  language: 'cython',
)
# No fast-math: it would flush subnormals for the whole thread and reorder the sums.
add_project_arguments('-fno-math-errno', '-ffp-contract=fast', language: 'c')

# The whole directory, so that an editable install finds new modules, except caches and Cython sources.
excluded_paths = run_command(
  'sh', '-c', 'cd "$MESON_SOURCE_ROOT/fastrbf" && find . -name __pycache__ -o -name "*.pyx" -o -name "*.px[di]"',
  check: true,
).stdout().split()
install_subdir(
  'fastrbf',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: excluded_paths,
  exclude_files: excluded_paths,
)

foreach package, names : {
  '_kernels': ['kernel', 'machine', 'predictor'],
  '_runtime': ['deadline', 'linalg', 'team'],
  '_solver': ['objective', 'blocks', 'steps', 'batches', 'loop'],
  '_objectives': ['row_sums', 'likelihood', 'joint_terms'],
}
  foreach name : names
    py.extension_module(
      name, 'fastrbf' / package / name + '.pyx',
      dependencies: openmp, subdir: 'fastrbf' / package, install: true,
    )
  endforeach
endforeach

# One source, compiled once for each instruction set and precision.
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  # The features that machine.pyx detects. -march=x86-64-v3 would need gcc 11.
  avx2 = ['-mavx2', '-mfma', '-mbmi2']
  # Before 11, gcc would move each unaligned vector in two halves. clang has no such flags.
  avx2 += meson.get_compiler('c').get_supported_arguments(
    '-mno-avx256-split-unaligned-load', '-mno-avx256-split-unaligned-store',
  )
  avx512 = avx2 + ['-mavx512vl', '-mavx512dq', '-mavx512bw', '-mavx512cd', '-mprefer-vector-width=512']
  instruction_sets += {'avx2': avx2, 'avx512': avx512}
endif
foreach instruction_set, flags : instruction_sets
  foreach precision, real : {'float32': 'float', 'float64': 'double'}
    name = instruction_set + '_' + precision
    py.extension_module(
      name, 'fastrbf/_kernels/variant.pyx',
      cython_args: ['--module-name', 'fastrbf._kernels.' + name],
      # Inlining turns the kernels' constant arguments into specialised code, so it is forced.
      c_args: flags + ['-DREAL=' + real, '-DCYTHON_INLINE=inline __attribute__((always_inline))'],
      subdir: 'fastrbf/_kernels', install: true,
    )
  endforeach
endforeach
