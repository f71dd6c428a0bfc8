formats_lib = static_library('formats',
  'findings.cc',
  'inspect.cc',
  'layout.cc',
  'npy_header.cc',
  'safetensors.cc',
  'safetensors_types.cc',
  dependencies: [base, json])
formats = declare_dependency(link_with: formats_lib, dependencies: [base])
