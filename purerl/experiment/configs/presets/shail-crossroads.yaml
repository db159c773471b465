preset: shail-roundabout
env: purerl/Crossroads
