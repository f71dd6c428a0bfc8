subdir('trainer')
