codec_test = executable('codec_test',
  'checks.cc', 'format_test.cc', 'kernels_test.cc', 'round_trip_test.cc', 'size_test.cc',
  'prediction_test.cc', 'synthetic.cc',
  cpp_args: highway_targets,
  dependencies: [adapter_support, highway])
test('codec', codec_test, timeout: 300)
