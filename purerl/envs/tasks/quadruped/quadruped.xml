<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" iterations="8"/>
  <default>
    <joint armature="0.02" damping="0.1"/>
    <geom contype="0" conaffinity="0" rgba="0.3 0.45 0.7 1"/>
    <position kp="40" kv="1" forcerange="-24 24"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="pitch"><joint axis="0 1 0" range="-0.7 2.2"/></default>
    <default class="knee"><joint axis="0 1 0" range="-2.7 -0.5"/></default>
    <default class="limb"><geom type="capsule" size="0.016" fromto="0 0 0 0 0 -0.2"/></default>
    <!-- Only the feet collide, and their friction is the contact's. -->
    <default class="foot">
      <geom type="sphere" size="0.022" pos="0 0 -0.2" mass="0.05" contype="1" priority="1"/>
    </default>
  </default>
  <worldbody>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" rgba="0.8 0.8 0.8 1"/>
    <body name="trunk" pos="0 0 0.32">
      <freejoint/>
      <geom type="box" size="0.2 0.07 0.05" mass="5"/>
      <body name="front_left_hip" pos="0.19 0.1 0">
        <joint name="front_left_roll" class="roll"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="front_left_thigh">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="limb" mass="0.8"/>
          <body name="front_left_calf" pos="0 0 -0.2">
            <joint name="front_left_knee" class="knee"/>
            <geom class="limb" mass="0.2"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.1 0">
        <joint name="front_right_roll" class="roll"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="front_right_thigh">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="limb" mass="0.8"/>
          <body name="front_right_calf" pos="0 0 -0.2">
            <joint name="front_right_knee" class="knee"/>
            <geom class="limb" mass="0.2"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.1 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="rear_left_thigh">
          <joint name="rear_left_pitch" class="pitch"/>
          <geom class="limb" mass="0.8"/>
          <body name="rear_left_calf" pos="0 0 -0.2">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="limb" mass="0.2"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.1 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom type="sphere" size="0.04" mass="0.6"/>
        <body name="rear_right_thigh">
          <joint name="rear_right_pitch" class="pitch"/>
          <geom class="limb" mass="0.8"/>
          <body name="rear_right_calf" pos="0 0 -0.2">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="limb" mass="0.2"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_left_roll"/>
    <position joint="front_left_pitch"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_roll"/>
    <position joint="front_right_pitch"/>
    <position joint="front_right_knee"/>
    <position joint="rear_left_roll"/>
    <position joint="rear_left_pitch"/>
    <position joint="rear_left_knee"/>
    <position joint="rear_right_roll"/>
    <position joint="rear_right_pitch"/>
    <position joint="rear_right_knee"/>
  </actuator>
  <keyframe>
    <key name="standing" qpos="0 0 0.315 1 0 0 0 0 0.75 -1.5 0 0.75 -1.5 0 0.75 -1.5 0 0.75 -1.5"/>
  </keyframe>
</mujoco>
