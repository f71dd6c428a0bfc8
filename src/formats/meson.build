formats_lib = static_library('formats',
  'elements.cc',
  'findings.cc',
  'inspect.cc',
  'layout.cc',
  'npy_header.cc',
  'safetensors.cc',
  'safetensors_types.cc',
  'widen.cc',
  dependencies: [base, json])
formats = declare_dependency(link_with: formats_lib, dependencies: [base])
