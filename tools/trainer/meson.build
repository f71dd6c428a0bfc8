trainer_include = include_directories('..')
trainer_lib = static_library('trainer',
  'checkpoint.cc', 'problem.cc', 'sparsified_sgd.cc',
  include_directories: trainer_include, dependencies: [formats, eigen])
trainer = declare_dependency(
  link_with: trainer_lib, include_directories: trainer_include, dependencies: [formats, eigen])

executable('demo-trainer', 'main.cc', dependencies: [trainer])
