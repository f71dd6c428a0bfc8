codec_test = executable('codec_test',
  'checks.cc', 'round_trip_test.cc', 'synthetic.cc',
  dependencies: [support, codec, highway])
test('codec', codec_test, timeout: 300)
