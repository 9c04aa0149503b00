# One dollar a day.
capMicros: 1000000
period: day
