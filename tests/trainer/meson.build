test('trainer', executable('trainer_test', 'trainer_test.cc', dependencies: [trainer, support]))
